# `handrail serve` with the postgres extra. See docs/replicas.md.
FROM python:3.11-slim-bookworm AS build
WORKDIR /source
COPY pyproject.toml README.md LICENSE ./
COPY src src
COPY examples examples
RUN python -m venv /opt/handrail && /opt/handrail/bin/pip install --no-cache-dir ".[postgres]"

FROM python:3.11-slim-bookworm
COPY --from=build /opt/handrail /opt/handrail
RUN useradd --uid 10001 --create-home handrail
USER 10001
WORKDIR /home/handrail
ENV PATH=/opt/handrail/bin:$PATH
EXPOSE 8080
HEALTHCHECK CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8080, 5); c.request('GET', '/health'); assert c.getresponse().status == 200"]
ENTRYPOINT ["handrail", "serve", "--host", "0.0.0.0", "--port", "8080"]
