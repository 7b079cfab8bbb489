# Three services under nested groups.
#
#   drover place -f examples/placement.yaml
- {kind: Host, name: a1, location: {rack: a}, capacity: {memory: 64GiB}}
- {kind: Host, name: a2, location: {rack: a}, capacity: {memory: 32GiB}}
- {kind: Host, name: b1, location: {rack: b}, capacity: {memory: 32GiB}}

- {kind: Service, name: db, needs: {memory: 24GiB}, status: {hosts: [a1]}}
- {kind: Service, name: web, needs: {memory: 8GiB}}
- {kind: Service, name: cache, needs: {memory: 16GiB}}

- {kind: Group, name: frontend, rule: together, level: host, members: [web, cache]}
- {kind: Group, name: tiers, rule: apart, level: rack, members: [db, group/frontend]}
