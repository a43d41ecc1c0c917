# llama-server behind toolmend, and Open WebUI in front of both. See docs/deploy.md.
name: toolmend

services:
  llama:
    image: ghcr.io/ggml-org/llama.cpp:server
    command: ["-m", "/models/model.gguf", "--jinja", "-c", "32768", "--host", "0.0.0.0", "--port", "8080"]
    volumes:
      - type: bind
        source: ${MODEL:?set MODEL to the path of a GGUF file}
        target: /models/model.gguf
        read_only: true
    restart: unless-stopped

  toolmend:
    build: ..
    environment:
      UPSTREAM_URL: http://llama:8080
      TOOLMEND_FIT: always
      TOOLMEND_RETRIES: "2"
      TOOLMEND_CLIENT_KEY_ENV: PROXY_KEY
      PROXY_KEY: ${PROXY_KEY:?put PROXY_KEY, the key that clients must send, in deploy/.env}
    ports: ["127.0.0.1:8091:8091"]
    depends_on: [llama]
    read_only: true
    cap_drop: [ALL]
    stop_grace_period: 35s # longer than --shutdown-timeout
    restart: unless-stopped

  open-webui:
    image: ghcr.io/open-webui/open-webui:main
    profiles: [webui]
    environment:
      # Read at the first start only. After that, the copy in the volume wins.
      OPENAI_API_BASE_URL: http://toolmend:8091/v1
      OPENAI_API_KEY: ${PROXY_KEY}
      ENABLE_OLLAMA_API: "false"
    ports: ["127.0.0.1:3000:8080"]
    volumes: ["webui:/app/backend/data"]
    depends_on:
      toolmend:
        condition: service_healthy
    restart: unless-stopped

volumes:
  webui:
