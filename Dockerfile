# docker build --tag lossd .                        the CPU variant
# docker build --tag lossd:cuda --target cuda .     the CUDA variant
ARG PYTHON_IMAGE=python:3.12-slim

FROM ${PYTHON_IMAGE} AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /src
COPY constraints.txt ./
# The package index of another build of torch, such as the CPU-only one. Without it, pip takes the
# standard build, which runs anywhere but brings several GB of CUDA libraries.
ARG TORCH_INDEX_URL=
RUN python -m venv /opt/lossd \
    && if [ -n "$TORCH_INDEX_URL" ]; then \
        /opt/lossd/bin/pip install --constraint constraints.txt --no-deps --index-url "$TORCH_INDEX_URL" torch; \
    fi \
    && /opt/lossd/bin/pip install --constraint constraints.txt torch
COPY . .
RUN /opt/lossd/bin/pip install --constraint constraints.txt '.[postgres]'

FROM ${PYTHON_IMAGE} AS service
RUN useradd --uid 10001 --user-group --create-home lossd \
    && install --directory --owner lossd --group lossd --mode 700 /data
COPY --from=build /opt/lossd /opt/lossd
# Kernels are compiled for the CPU that runs them, so they are kept in the volume, not the image.
ENV PATH=/opt/lossd/bin:$PATH \
    LOSSD_HOST=0.0.0.0 \
    LOSSD_DATA_DIR=/data \
    NUMBA_CACHE_DIR=/data/kernels
USER 10001:10001
WORKDIR /data
VOLUME /data
EXPOSE 8400 8401
HEALTHCHECK --interval=10s --timeout=5s --start-period=120s CMD ["python", "-m", "lossd_service.probe"]
ENTRYPOINT ["lossd"]
CMD ["serve"]

# torch brings its own CUDA libraries, and the host's container toolkit brings the driver.
FROM service AS cuda
ENV LOSSD_DEVICE=cuda NVIDIA_DRIVER_CAPABILITIES=compute,utility

FROM service AS cpu
ENV LOSSD_DEVICE=cpu
