# Any Debian-based image with Python 3.11 or later, pip and venv.
ARG BASE=docker.io/library/python:3.13-slim

FROM ${BASE} AS build
RUN apt-get update \
 && apt-get install -y --no-install-recommends gcc libc6-dev libsystemd-dev pkg-config
WORKDIR /src
COPY requirements/ requirements/
RUN python3 -m venv /opt/gpuwarden \
 && /opt/gpuwarden/bin/pip install --no-cache-dir --require-hashes \
      -r requirements/runtime.txt -r requirements/journal.txt
COPY pyproject.toml README.md ./
COPY agent/ agent/
COPY detectors/ detectors/
RUN /opt/gpuwarden/bin/pip install --no-cache-dir --no-deps .

# libsystemd0, which reads the journal, is in every Debian image: apt depends on it.
FROM ${BASE}
COPY --from=build /opt/gpuwarden /opt/gpuwarden
ENV PATH=/opt/gpuwarden/bin:$PATH
EXPOSE 9500
ENTRYPOINT ["gpuwarden"]
CMD ["run"]
