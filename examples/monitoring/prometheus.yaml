# Scrapes each control host. The token comes from `drover access grant prometheus viewer`.
rule_files: [alerts.yaml]
scrape_configs:
  - job_name: drover
    scheme: https
    authorization: {credentials_file: /etc/prometheus/drover.token}
    # A copy of /var/lib/drover/tls/ca.pem
    tls_config: {ca_file: /etc/prometheus/drover-ca.pem, server_name: control.drover}
    static_configs:
      - targets: ["192.0.2.1:7420", "192.0.2.2:7420", "192.0.2.3:7420"]
