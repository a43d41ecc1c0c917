FROM python:3.13-slim AS build
WORKDIR /src
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY src src
RUN python -m venv /opt/toolmend && /opt/toolmend/bin/pip install --no-cache-dir -c constraints.txt .

FROM python:3.13-slim
COPY --from=build /opt/toolmend /opt/toolmend
ENV PATH=/opt/toolmend/bin:$PATH
USER 65532:65532
EXPOSE 8091
HEALTHCHECK --interval=15s --timeout=5s CMD ["python", "-c", "import http.client, os; c = http.client.HTTPConnection('127.0.0.1', int(os.environ.get('LISTEN_PORT') or 8091), timeout=4); c.request('GET', '/_toolmend/health'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["toolmend"]
CMD ["proxy"]
