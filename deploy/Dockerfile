# From the repository's root:
#   docker build -f deploy/Dockerfile -t captcha-server .
#   docker build -f deploy/Dockerfile -t captcha-server:cuda --build-arg TORCH=cu130 .
# PyTorch's CUDA wheels carry their own libraries, so one base image serves both.
# The image holds GPL code (x265, in pillow-heif). Read docs/deploying.md before you pass it on.
FROM python:3.15-slim AS build
ARG TORCH=cpu
RUN pip install --no-cache-dir --only-binary :all: uv && python -m venv /opt/captcha-server
COPY . /source
RUN uv pip install --no-cache --only-binary :all: --no-binary captcha-server --compile-bytecode \
    --python /opt/captcha-server --torch-backend "$TORCH" "/source[postgresql]"

FROM python:3.15-slim
RUN useradd --system --uid 10001 --home-dir /data captcha && install -d -o captcha -m 700 /data
COPY --from=build /opt/captcha-server /opt/captcha-server
ENV PATH=/opt/captcha-server/bin:$PATH CAPTCHA_DATA_DIR=/data HF_HOME=/data/models CAPTCHA_LOG_FORMAT=json
USER captcha
VOLUME /data
EXPOSE 8000
HEALTHCHECK CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/healthz', timeout=5)"]
ENTRYPOINT ["captcha-server"]
CMD ["serve", "--host", "0.0.0.0"]
