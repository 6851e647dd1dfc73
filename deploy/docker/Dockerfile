# bnnd for the CPU. This file is linted, but the project's checks do not build it.
#     docker build -f deploy/docker/Dockerfile -t bnnd .
# Debian and Ubuntu replace a package's old versions, so none is pinned.
# hadolint global ignore=DL3008

FROM debian:12-slim AS build
WORKDIR /src
COPY . .
RUN scripts/install-packages build package && make deb

FROM debian:12-slim
RUN --mount=from=build,source=/src/build/packages,target=/packages \
    apt-get update \
    && apt-get install -y --no-install-recommends /packages/bnnd_*.deb libopenblas0 \
    && rm -rf /var/lib/apt/lists/* \
    && install -d -o 10001 -g 10001 /data
USER 10001:10001
# The variable names a file, and is no secret.
# hadolint ignore=DL3064
ENV BNND_HOST=0.0.0.0 BNND_DATA_DIR=/data BNND_TOKEN_FILE=/run/secrets/bnnd/token
VOLUME /data
EXPOSE 8750
ENTRYPOINT ["bnnd"]
CMD ["serve"]
