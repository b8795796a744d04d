# The service itself. Build it from the top of the repository; builder images are assembled at run time.
ARG BASE_IMAGE=python:3.13-slim
FROM ${BASE_IMAGE}

RUN (command -v git && command -v ssh) \
    || (apt-get update && apt-get install --yes --no-install-recommends git openssh-client && rm -r /var/lib/apt/lists)

ARG PIP_INDEX_URL
COPY requirements/runtime.txt /app/
RUN python3 -m venv /app/venv && /app/venv/bin/pip install --no-cache-dir --require-hashes -r /app/runtime.txt

# Each folder goes to its place, since a checkout may lack the links in src/.
COPY src/wheelyard /app/wheelyard
COPY alembic /app/wheelyard/migrations
COPY examples /app/wheelyard/examples
COPY images /app/wheelyard/images
COPY service /app/wheelyard/service
COPY web /app/wheelyard/web
COPY workers /app/wheelyard/workers
RUN echo /app >"$(/app/venv/bin/python -c 'import site; print(site.getsitepackages()[0])')/wheelyard.pth" \
    && printf '#!/bin/sh\nexec /app/venv/bin/python -P -m wheelyard "$@"\n' >/app/venv/bin/wheelyard \
    && chmod +x /app/venv/bin/wheelyard \
    && /app/venv/bin/python -m compileall -q /app/wheelyard

ENV PATH=/app/venv/bin:$PATH WHEELYARD_DATA=/data WHEELYARD_CACHE=/cache WHEELYARD_LOG_FORMAT=json
ENTRYPOINT ["wheelyard"]
CMD ["serve", "--host", "0.0.0.0"]
