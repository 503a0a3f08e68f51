// Swagger UI on the API's schema. Its requests go as the signed-in user.

const container = document.getElementById("swagger");
const dark = matchMedia("(prefers-color-scheme: dark)");
const applyColourScheme = () => document.documentElement.classList.toggle("dark-mode", dark.matches);

dark.addEventListener("change", applyColourScheme);
applyColourScheme();
SwaggerUIBundle({
  domNode: container,
  url: container.dataset.schema,
  validatorUrl: null, // it would send the schema's address to another site
  defaultModelsExpandDepth: -1,
  requestInterceptor: (request) => ({ ...request, headers: { ...request.headers, "X-CSRFToken": container.dataset.csrf } }),
});
