# From the repository's root: docker build -f cluster/Dockerfile -t ray-sweeps .
# PyPI's torch brings its CUDA libraries, so one image serves CPU and GPU nodes.
FROM python:3.11-slim-bookworm

# g++ for training.compile; ssh and rsync for the head to set up workers; wget for KubeRay's probes.
RUN apt-get update && apt-get install -y --no-install-recommends g++ openssh-client rsync wget && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml constraints.txt README.md /src/
COPY sweeps /src/sweeps
COPY trainables /src/trainables
# boto3 for the autoscaler on AWS.
RUN pip install --no-cache-dir -c /src/constraints.txt '/src[cluster]' boto3

# The launcher's files belong to the host's first user, whose id this is.
RUN useradd --create-home --uid 1000 ray && install -d -o ray /home/ray/.ray
USER 1000
WORKDIR /home/ray
# The launcher reads HOME from the image, and would else mount the token under /root.
ENV HOME=/home/ray
ENV RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=file:///dev/null
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
# GKE mounts the driver here.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64 PATH=$PATH:/usr/local/nvidia/bin
# The launcher passes --runtime=nvidia and no --gpus, so this is what gives the container its GPUs.
ENV NVIDIA_VISIBLE_DEVICES=all
