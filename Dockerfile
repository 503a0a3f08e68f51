FROM python:3.12-slim-bookworm

RUN useradd --create-home --uid 1000 triga && install -d -o triga -g triga /data
COPY . /src
RUN pip install --no-cache-dir -c /src/constraints.txt /src

USER triga
ENV TRIGA_DATA_DIR=/data
# Installs Valkey and PoCL into the image, and fails the build if either does not work.
RUN triga doctor

VOLUME /data
EXPOSE 8400
CMD ["triga", "up", "--listen", "0.0.0.0"]
