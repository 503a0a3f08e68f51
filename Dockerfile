FROM python:3.11-slim-bookworm

RUN useradd --create-home --uid 1000 triga && install -d -o triga -g triga /data
COPY . /src
ARG EXTRAS=s3
RUN pip install --no-cache-dir -c /src/constraints.txt "/src[$EXTRAS]"

USER triga
# Installs Valkey and PoCL into the image, and fails the build if either does not work. It makes no secret.
RUN triga doctor
ENV TRIGA_DATA_DIR=/data TRIGA_FPGA_DIR=/data/fpga TRIGA_LISTEN=0.0.0.0

VOLUME /data
EXPOSE 8400 18400
HEALTHCHECK --start-period=60s CMD ["triga", "health", "web"]
CMD ["triga", "up"]
