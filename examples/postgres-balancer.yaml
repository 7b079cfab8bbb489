# haproxy in front of the service `db` of postgres-ha.yaml. Port 5000 leads to the primary, and
# port 5001 to the replicas. It runs on every host, so a client connects to its own.
# That takes real hosts and root: those of `drover run` share one machine's ports and files.
kind: Config
name: db-balancer
data:
  haproxy.cfg: |
    global
      user haproxy
      maxconn 1000
    defaults
      mode tcp
      timeout connect 2s
      timeout client 1h
      timeout server 1h
    {% for role, port in [("primary", 5000), ("replica", 5001)] %}
    listen {{ role }}
      bind 127.0.0.1:{{ port }}
      {% for copy in endpoints.db if copy.role == role %}
      server {{ copy.host }} {{ copy.address }}:{{ copy.port }}
      {% endfor %}
    {% endfor %}
---
kind: Service
name: db-balancer
topology: span
resources:
  - name: haproxy
    process: {command: [haproxy, -W, -db, -f, /run/db-balancer/haproxy.cfg], reload_signal: USR2}
    files:
      - path: /run/db-balancer/haproxy.cfg
        content: {config: db-balancer/haproxy.cfg}
        endpoints: [db]
        validate: [haproxy, -c, -f, "{file}"]
    check: {tcp: "127.0.0.1:5000"}
