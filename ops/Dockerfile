# Build from the repository's root: docker build -f ops/Dockerfile -t roundsman .

FROM python:3.12-slim AS build
WORKDIR /source
COPY . .
RUN python -m venv /opt/roundsman && /opt/roundsman/bin/pip install --no-cache-dir ".[flower,notices,web]"

FROM python:3.12-slim
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /tmp --shell /usr/sbin/nologin roundsman
COPY --from=build /opt/roundsman /opt/roundsman
WORKDIR /app
COPY workers workers
ENV PATH=/opt/roundsman/bin:$PATH PYTHONUNBUFFERED=1 PYTHONDONTWRITEBYTECODE=1
# A number, so that Kubernetes can verify runAsNonRoot.
USER 10001:10001
CMD ["roundsman", "up"]
