# Six nginx servers behind haproxy, which take a new version without failing a request.
#
# Change the hosts and the address to your own, and keep the hosts from starting nginx or haproxy by
# themselves. Then edit the Config `web` and apply this file again.
#
# haproxy uses a server only while /run/web/ready exists. Drover makes that file once the server has
# passed its check, so a bad version gets no request, and removes it some time before a stop.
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
        location = /ready { root /run/web; log_not_found off; }
        location / { return 200 "version 1\n"; }
      }
    }
---
kind: Service
name: web
topology: flex
replicas: {min: 4, target: 6, max: 6}
placement: {hosts: [h4, h5, h6, h7, h8, h9]}
rollout:
  canary: 1
  batch: 2
  healthy_for: 2s # Longer than haproxy takes to bring a server back.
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
    commands:
      after: {start: [install, -m, "644", /dev/null, /run/web/ready]}
      before: {stop: [sh, -c, "rm -f /run/web/ready; sleep 2"]}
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
      timeout check 2s
      timeout client 30s
      timeout server 30s
      # For a server that crashes. A rollout needs no retry.
      retries 3
      option redispatch 1
    listen web
      bind :80
      balance roundrobin
      option httpchk GET /ready
      default-server check inter 250ms fall 2 rise 2
      server h4 h4:8080
      server h5 h5:8080
      server h6 h6:8080
      server h7 h7:8080
      server h8 h8:8080
      server h9 h9:8080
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
        validate: [haproxy, -c, -f, "{file}"] # After a bad reload, haproxy would only log the error.
    check: {tcp: "127.0.0.1:80"}
  - name: address
    ip: {address: 192.0.2.80/24}
