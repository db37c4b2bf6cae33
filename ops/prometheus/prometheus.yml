# For a Prometheus on the same machine as docker-compose.yml. With one `roundsman up --listen 9808`, keep the first target.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  # The rules take each job whose name starts with "roundsman" for one namespace.
  - job_name: roundsman
    static_configs:
      - targets: ["127.0.0.1:9808", "127.0.0.1:9809", "127.0.0.1:9810"]
