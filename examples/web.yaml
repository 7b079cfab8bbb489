# Six nginx servers behind haproxy, which take a new version without failing a request.
#
# Change the hosts and the address to your own, and keep the hosts from starting nginx or haproxy by
# themselves. Then edit the Config `web` and apply this file again.
#
# haproxy's file lists the endpoints of `web`. A server joins them once it has passed its check, so
# a bad version gets no request. It leaves them some time before a stop.
kind: Config
name: web
data:
  nginx.conf: |
    daemon off;
    user www-data;
    pid /run/web/nginx.pid;
    error_log /var/log/nginx/error.log notice;
    events {}
    http {
      access_log off;
      server {
        listen 8080;
        location / { return 200 "version 1\n"; }
      }
    }
---
kind: Service
name: web
topology: flex
replicas: {min: 4, target: 6, max: 6}
placement: {hosts: [h4, h5, h6, h7, h8, h9]}
endpoint: {port: 8080, drain: 2s}
rollout:
  canary: 1
  batch: 2
  healthy_for: 2s
  on_failure: rollback
resources:
  - name: server
    process:
      command: [nginx, -c, /run/web/nginx.conf]
      stop_signal: QUIT # It finishes the requests that it has.
    files:
      - path: /run/web/nginx.conf
        content: {config: web/nginx.conf}
        validate: [nginx, -t, -c, "{file}"]
    check: {http: "http://127.0.0.1:8080/", interval: 1s}
    timeout: {start: 5s}
---
kind: Config
name: balancer
data:
  haproxy.cfg: |
    global
      user haproxy
      maxconn 1000
    defaults
      mode http
      timeout connect 2s
      timeout client 30s
      timeout server 30s
      # For a server that crashes. A rollout needs no retry.
      retries 3
      option redispatch 1
    listen web
      bind :80
      balance roundrobin
      {% for server in endpoints.web %}
      server {{ server.host }} {{ server.address }}:{{ server.port }}
      {% endfor %}
---
kind: Service
name: balancer
placement: {hosts: [h4, h5]}
resources:
  - name: haproxy
    process: {command: [haproxy, -W, -db, -f, /run/balancer/haproxy.cfg], reload_signal: USR2}
    files:
      - path: /run/balancer/haproxy.cfg
        content: {config: balancer/haproxy.cfg}
        endpoints: [web]
        validate: [haproxy, -c, -f, "{file}"] # After a bad reload, haproxy would only log the error.
    check: {tcp: "127.0.0.1:80"}
  - name: address
    ip: {address: 192.0.2.80/24}
