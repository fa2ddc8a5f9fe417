# One image for the head, the workers, Redis and Prometheus. PyTorch's wheels include CUDA.
FROM python:3.14-slim-bookworm
# If the base image has another release than deploy/node/python-version, uv downloads that one.
# Its default directory, under /root, is unreadable for the image's user.
ENV UV_PYTHON_INSTALL_DIR=/opt/foray/python

WORKDIR /opt/foray/source
# A separate layer, so that a code change does not reinstall the packages.
COPY pyproject.toml constraints.txt ./
COPY scripts scripts
COPY deploy/node deploy/node
# KubeRay's probes use wget.
RUN deploy/node/packages wget \
    && UV_NO_CACHE=1 UV_COMPILE_BYTECODE=1 deploy/node/install head \
    && rm -rf .tools /var/lib/apt/lists/*
COPY . .

RUN chmod -R a+rX . && useradd --create-home --uid 1000 foray
USER 1000
ENV HOME=/home/foray PATH=/opt/foray/venv/bin:$PATH
# A new volume inherits the owner of the directory on which it is mounted.
RUN mkdir -p ~/foray-runs ~/.foray/services/ray-boards ~/.foray/services/prometheus
CMD ["foray", "doctor"]
