# Any image with a shell, libstdc++, and Python 3.11 or later with its venv module.
ARG BASE_IMAGE=python:3.13-slim

FROM ${BASE_IMAGE} AS requirements
# The extras of pyproject.toml to add, such as parquet,stats.
ARG EXTRAS
COPY pyproject.toml deploy/requirements.py /
RUN python3 /requirements.py /pyproject.toml "$EXTRAS" > /requirements.txt

# The libraries have a layer of their own, so that a new version of tersefed builds in seconds.
FROM ${BASE_IMAGE} AS libraries
ARG PIP_INDEX_URL
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PATH=/opt/tersefed/bin:$PATH
COPY --from=requirements /requirements.txt /
# To keep it small, only the modules that a daemon imports get bytecode, and the libraries' tests go.
RUN python3 -m venv /opt/tersefed \
    && pip install --no-compile --requirement /requirements.txt \
    && find /opt/tersefed -type d \( -name tests -o -name __pycache__ \) -prune -exec rm -r {} + \
    && python3 -c "import cryptography.x509, fastapi, grpc, numpy.random, psutil, rich.live, rich.table, scipy.sparse, scipy.special, typer, uvicorn"

FROM libraries AS product
ARG PIP_INDEX_URL
COPY . /source
RUN pip install --no-deps --root /product /source

FROM ${BASE_IMAGE}
# A new volume takes the owner of the folder that it covers. The inboxes are docker-compose.yml's.
RUN echo "tersefed:x:10001:10001::/tmp:/bin/sh" >> /etc/passwd \
    && echo "tersefed:x:10001:" >> /etc/group \
    && install -d -o 10001 -g 10001 -m 700 /state /inbox \
        /inbox/dashboard /inbox/site-1 /inbox/site-2 /inbox/site-3 /inbox/site-4
ENV PATH=/opt/tersefed/bin:$PATH TERSEFED_STATE=/state TERSEFED_HEALTH_FILE=/tmp/connected
USER 10001:10001
WORKDIR /tmp
ENTRYPOINT ["tersefed"]
CMD ["--help"]
COPY --chown=10001:10001 deploy/*.py /opt/deploy/
COPY --from=libraries /opt/tersefed /opt/tersefed
COPY --from=product /product/opt/tersefed /opt/tersefed
