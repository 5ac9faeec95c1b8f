# A BIDS App for `site-client extract`. The other commands are on its PATH too.
ARG BASE=docker.io/library/python:3.11-slim-bookworm
FROM ${BASE}

# The CPU build of torch is several gigabytes smaller, and extraction uses no GPU.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
ENV PATH=/opt/fedbold/bin:${PATH} PIP_NO_CACHE_DIR=1
COPY constraints.txt /src/
RUN python3 -m venv /opt/fedbold \
    && pip install --constraint /src/constraints.txt torch --index-url "${TORCH_INDEX}"
COPY . /src
RUN pip install --constraint /src/constraints.txt /src

ENTRYPOINT ["site-client", "extract"]
