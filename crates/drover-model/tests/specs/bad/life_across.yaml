kind: Config
name: web
data: {motd: hello}
---
kind: Service
name: shards
replicas: 2
on_failure: crash
children: [nobody]
resources:
  - name: address
    ip: {address: 192.0.2.50/24}
  - name: data
    filesystem: {device: "LABEL=shard{instance}", mount: /srv/shard, type: ext4}
    files:
      - {path: /run/a, content: {config: web/modt}}
      - {path: /run/b, content: {config: wbe/motd}}
