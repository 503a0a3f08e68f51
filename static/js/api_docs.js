// Swagger UI on the API's schema. Its requests go as the signed-in user.

const home = document.getElementById("swagger");
const dark = matchMedia("(prefers-color-scheme: dark)");
const follow = () => document.documentElement.classList.toggle("dark-mode", dark.matches);

dark.addEventListener("change", follow);
follow();
SwaggerUIBundle({
  domNode: home,
  url: home.dataset.schema,
  validatorUrl: null, // it would send the schema's address to another site
  defaultModelsExpandDepth: -1,
  requestInterceptor: (request) => ({ ...request, headers: { ...request.headers, "X-CSRFToken": home.dataset.csrf } }),
});
