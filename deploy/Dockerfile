# `flame` and `flame-client` with CPU torch. From the repository's root:
#   docker build --file deploy/Dockerfile --tag flame .

FROM python:3.11-slim-bookworm AS base


# For Compose alone. Docker makes a missing host folder as root, and this chown lets an ordinary
# user take it over. It is kept out of the image that holds kits and rows.
FROM base AS results
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libcap2-bin \
    && rm -rf /var/lib/apt/lists/* \
    && setcap cap_chown=ep /usr/bin/chown
USER 1000:1000


FROM base AS build
# PyPI's torch is a CUDA build of several gigabytes. An empty value means pip's own index.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
ENV PIP_NO_CACHE_DIR=1
WORKDIR /src
COPY constraints.txt ./
RUN python -m venv /opt/flame \
    && /opt/flame/bin/pip install ${TORCH_INDEX:+--index-url "$TORCH_INDEX"} \
        --constraint constraints.txt --no-deps torch
COPY pyproject.toml README.md LICENSE ./
COPY common common
COPY client client
COPY server server
RUN /opt/flame/bin/pip install --constraint constraints.txt .
COPY deploy/flame-health ./
RUN install --mode 755 flame-health /opt/flame/bin/


FROM base
# LightGBM needs libgomp. A new named volume takes the owner of the folder that it is mounted on,
# so each mount point exists here.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libgomp1 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 1000 --user-group --home-dir /tmp --no-create-home flame \
    && install --directory --owner flame --group flame /input /state /results \
        /federation/server /federation/site-1 /federation/site-2 /federation/site-3 \
        /federation/site-4 /federation/site-5
COPY --from=build /opt/flame /opt/flame
# HOME and USER serve a `docker run --user` that /etc/passwd does not list.
ENV PATH=/opt/flame/bin:$PATH HOME=/tmp USER=flame
USER 1000:1000
WORKDIR /state
CMD ["flame-client", "--help"]
