# The image of rayjob.yaml, for its head and its workers. Torch brings CUDA along, and the node has the driver.
#   docker build --tag REGISTRY/fpray:TAG . && docker push REGISTRY/fpray:TAG
FROM python:3.11.7-slim-bookworm

# KubeRay's probes run wget.
RUN apt-get update && apt-get install --yes --no-install-recommends wget && rm -rf /var/lib/apt/lists/*

# The libraries take 7 GB, and get a layer of their own, which a change to a job leaves as it is.
COPY constraints.txt /fpray/
RUN pip install --no-cache-dir --requirement /fpray/constraints.txt

COPY pyproject.toml README.md LICENSE /fpray/
COPY fpray /fpray/fpray
RUN pip install --no-cache-dir --constraint /fpray/constraints.txt "/fpray[cluster,saelens]"
COPY jobs /fpray/jobs

RUN useradd --create-home --uid 1000 fpray
USER 1000
WORKDIR /home/fpray
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility RAY_USAGE_STATS_ENABLED=0
