kind: Service
name: my web
topology: flx
replicas: three
needs: {memory: 16G, cpu: [1]}
after: db
takeover: whenever
resources:
  - name: server
    process:
      command: python3 -m http.server
      env: {A: [b], B: {secret: nokey}}
      stop_signal: SIGINT
    check: {interval: 10, timeout: 9999d, failures: -1}
    restarts: 4294967296
  - {name: address, ip: {address: 192.0.2.1}}
  - {name: data, filesystem: {device: /dev/x, mount: /x, type: xfs, fsck: no}}
  -
---
{kind: Service, name: a/b, namespace: c, topology: flex, replicas: {min: 1, target: 2}}
