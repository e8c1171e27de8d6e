FROM python:3.11-slim-bookworm

# The CPU build of torch, which is a tenth of the size. An empty value takes PyPI's CUDA build.
ARG PIP_EXTRA_INDEX_URL=https://download.pytorch.org/whl/cpu

# On a GPU, Triton needs a C compiler.
ARG PACKAGES=""
RUN [ -z "$PACKAGES" ] || { apt-get update && apt-get install -y --no-install-recommends $PACKAGES; }

WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY app app
COPY migrations migrations
COPY workers workers
RUN pip install --no-cache-dir --constraint constraints.txt .

# A new volume takes its owner from the folder that it is mounted on.
RUN useradd --uid 10001 --create-home trimtab && install -d -o trimtab -g trimtab /data /weights
USER 10001
WORKDIR /data
ENV HF_HOME=/weights TRIMTAB_CACHE_DIR=/weights/trimtab TRIMTAB_DATA_DIR=/data TRIMTAB_LOG_FORMAT=json

EXPOSE 8000
CMD ["trimtab", "serve", "--host", "0.0.0.0", "--port", "8000"]
