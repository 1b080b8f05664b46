# From the repository's root: docker build -f cluster/Dockerfile -t ray-sweeps .
# PyPI's torch brings its CUDA libraries, so one image serves CPU and GPU nodes.
FROM python:3.11-slim-bookworm

# g++ for training.compile; rsync for the cluster launcher; wget for KubeRay's probes.
RUN apt-get update && apt-get install -y --no-install-recommends g++ rsync wget && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml constraints.txt README.md /src/
COPY sweeps /src/sweeps
COPY trainables /src/trainables
RUN pip install --no-cache-dir -c /src/constraints.txt '/src[cluster]'

RUN useradd --create-home --uid 1000 ray
USER 1000
WORKDIR /home/ray
ENV RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=file:///dev/null
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
