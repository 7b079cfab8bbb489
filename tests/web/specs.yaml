kind: Host
name: h1
location: {zone: east, rack: r1}
capacity: {cpu: 16, memory: 64GiB}
disks: []
labels: {note: "<img src=x onerror=\"window.pwned=1\">'"}
---
{kind: Host, name: h2, location: {zone: east, rack: r2}, capacity: {cpu: 16, memory: 64GiB}, disks: []}
---
{kind: Host, name: h3, location: {zone: west, rack: r3}, capacity: {cpu: 16, memory: 64GiB}, disks: []}
---
{kind: Host, name: witness, disks: []}
---
kind: Service
name: db
needs: {cpu: 6, memory: 32GiB}
placement: {hosts: [h1, h2, h3]}
resources:
  - name: server
    process:
      command: [sh, -c, "printf '<script>window.pwned=1</script> \\033[2J\\n'; exec sleep 9999"]
---
kind: Service
name: shop/web
topology: flex
replicas: 2
needs: {cpu: 2, memory: 4GiB}
placement: {hosts: [h2, h3, h1]}
resources: [{name: server, process: {command: [sleep, "9999"]}}]
