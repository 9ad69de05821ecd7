# Scrapes `go run ./examples/shop -serve`, and loads the alerts.
global:
  scrape_interval: 5s
  evaluation_interval: 5s
rule_files: [alerts.yaml]
scrape_configs:
  - job_name: spillway
    static_configs:
      - targets: ["127.0.0.1:8081"]
