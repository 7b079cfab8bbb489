about: A service does not evict the one that it avoids, which would return at once.
seed: 79190
hosts: {"h2":"control"}
specs:
  - {"capacity":{"slots":"3"},"fence":[{"agent":"fence_sim","timeout":"10s"},{"watchdog":{"device":"/dev/sim","timeout":"2s"}}],"kind":"Host","labels":{"tier":"db"},"location":{"rack":"r0"},"name":"h2"}
  - {"evictable":true,"kind":"Service","name":"s0","needs":{"slots":"1"},"resources":[{"check":{"failures":2,"interval":"4s","timeout":"3s"},"name":"data","ocf":{"agent":"sim:disk"},"timeout":{"start":"6s","stop":"6s"}}]}
  - {"after":["s0"],"kind":"Service","name":"s1","needs":{"slots":"1"},"placement":{"avoids":["s0"],"hosts":["h3","h2"]},"priority":1,"resources":[{"check":{"failures":2,"interval":"4s","timeout":"3s"},"name":"server","process":{"command":["serve","2"]},"timeout":{"start":"6s","stop":"6s"}}],"takeover":"lease"}
script: []
until: "42s"
heal: true

