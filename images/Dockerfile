# The service itself. Build it from the top of the repository; builder images are assembled at run time.
ARG BASE_IMAGE=python:3.13-slim
FROM ${BASE_IMAGE}

ARG PIP_INDEX_URL
COPY requirements/runtime.txt /app/
RUN ( (command -v git && command -v ssh) \
        || (apt-get update && apt-get install --yes --no-install-recommends git openssh-client && rm -r /var/lib/apt/lists)) \
    && python3 -m venv /app/venv \
    && /app/venv/bin/pip install --no-cache-dir --require-hashes -r /app/runtime.txt

# The links in src/ are made here, since a checkout may lack them.
COPY . /app
RUN cd /app/src/wheelyard \
    && ln -s ../../examples ../../images ../../service ../../web ../../workers . \
    && ln -s ../../alembic migrations \
    && echo /app/src >"$(/app/venv/bin/python -c 'import site; print(site.getsitepackages()[0])')/wheelyard.pth" \
    && printf '#!/bin/sh\nexec /app/venv/bin/python -P -m wheelyard "$@"\n' >/app/venv/bin/wheelyard \
    && chmod +x /app/venv/bin/wheelyard \
    && /app/venv/bin/python -m compileall -q . ../../images ../../service ../../web ../../workers

ENV PATH=/app/venv/bin:$PATH WHEELYARD_DATA=/data WHEELYARD_CACHE=/cache WHEELYARD_LOG_FORMAT=json
ENTRYPOINT ["wheelyard"]
CMD ["serve", "--host", "0.0.0.0"]
