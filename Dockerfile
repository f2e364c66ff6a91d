FROM python:3.12-slim

# The CPU build of PyTorch is a tenth the size of the default one.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
COPY constraints.txt /build/
RUN pip install --no-cache-dir --constraint /build/constraints.txt --index-url "$TORCH_INDEX" torch
COPY pyproject.toml README.md LICENSE /build/
COPY src /build/src
RUN pip install --no-cache-dir --constraint /build/constraints.txt '/build[train,pretrained,opensearch]'

RUN useradd --create-home --uid 1000 rankloom && install -d -o rankloom /data
USER rankloom
ENV NUMBA_CACHE_DIR=/home/rankloom/kernels

# Fitting and serving a made-up shop compiles the kernels, so that a container starts at once.
COPY examples/make_shop.py examples/simulation.py examples/quick.toml /build/examples/
RUN cd "$(mktemp -d)" && cp /build/examples/* . && python make_shop.py \
    && rankloom fit products.csv -o shop.engine \
    && rankloom refit shop.engine clicks.csv --config quick.toml \
    && rm -r "$PWD"

WORKDIR /data
VOLUME /data
EXPOSE 8000
HEALTHCHECK --start-period=3m CMD ["python", "-c", "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/health')"]
ENTRYPOINT ["rankloom"]
CMD ["serve", "shop.engine", "--host", "0.0.0.0"]
