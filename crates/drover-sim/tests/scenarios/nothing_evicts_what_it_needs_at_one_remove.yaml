about: The cache needs the store, which needs the disk. Evicting the disk would only take all three down.
hosts: {h1: control}
specs:
  - {kind: Host, name: h1, capacity: {slots: '3'}}
  - {kind: Service, name: disk, evictable: true, needs: {slots: '2'}, resources: &one [{name: server, process: {command: [serve]}}]}
  - {kind: Service, name: store, priority: 1, needs: {slots: '1'}, placement: {requires: [disk]}, resources: *one}
  - {kind: Service, name: cache, priority: 1, needs: {slots: '1'}, placement: {requires: [store]}, resources: *one}
script: []
until: 2s
