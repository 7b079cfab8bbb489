# A running fleet to ask about: a new host stands empty, and losing a rack would strand the database.
#
#   drover check --lose rack -f examples/fleet.yaml
#   drover capacity -f examples/fleet.yaml
#   drover rebalance -f examples/fleet.yaml
- {kind: Cluster, placement: {reserved: {memory: 4GiB}, overcommit: {cpu: 2}}}
- {kind: Host, name: a1, location: {rack: a}, capacity: {cpu: 8, memory: 68GiB}, labels: {disk: ssd}}
- {kind: Host, name: a2, location: {rack: a}, capacity: {cpu: 8, memory: 68GiB}, labels: {disk: ssd}}
- {kind: Host, name: b1, location: {rack: b}, capacity: {cpu: 8, memory: 68GiB}}

- {kind: Size, name: small, needs: {cpu: 2, memory: 8GiB}}
- {kind: Size, name: fast, needs: {cpu: 4, memory: 32GiB}, labels: {disk: ssd}}

- {kind: Service, name: db, size: fast, priority: 10, status: {hosts: [a1]}}
- {kind: Service, name: backup, size: small, placement: {requires: [db]}, status: {hosts: [a1]}}
- {kind: Service, name: batch, size: small, evictable: true, status: {hosts: [a1]}}
- {kind: Service, name: web, size: small, topology: flex, replicas: 2, groups: [racks], status: {hosts: [a1, a2]}}

- {kind: Group, name: racks, rule: apart, level: rack, weight: 10}
