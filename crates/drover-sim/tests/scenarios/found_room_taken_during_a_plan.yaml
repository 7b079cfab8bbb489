about: A span service takes room while a new group is being planned.
seed: 4367
hosts: {"h3":"control","h5":"agent"}
specs:
  - {"capacity":{"slots":"2"},"fence":[{"watchdog":{"device":"/dev/sim","timeout":"2s"}}],"kind":"Host","labels":{"tier":"db"},"location":{"rack":"r2"},"name":"h5"}
  - {"evictable":true,"kind":"Service","name":"s0","needs":{"slots":"1"},"priority":1,"resources":[{"check":{"failures":2,"interval":"4s","timeout":"3s"},"name":"data","ocf":{"agent":"sim:disk"},"timeout":{"start":"6s","stop":"6s"}}],"takeover":"lease"}
  - {"after":["s0"],"kind":"Service","name":"s1","needs":{"slots":"1"},"resources":[{"check":{"failures":2,"interval":"4s","timeout":"3s"},"name":"server","process":{"command":["serve","0"]},"timeout":{"start":"6s","stop":"6s"}}]}
  - {"kind":"Service","name":"s2","resources":[{"check":{"failures":2,"interval":"4s","timeout":"3s"},"name":"server","process":{"command":["serve","2"]},"timeout":{"start":"6s","stop":"6s"}}],"topology":"span"}
  - {"kind":"Group","level":"rack","members":["s2"],"name":"g0","rule":"together","weight":1}
  - {"kind":"Group","level":"rack","members":["group/g0","s2"],"name":"g1","rule":"apart"}
script:
  - {"at":"5s","do":{"command":{"apply":{"specs":[{"kind":"Group","level":"host","members":["s0","s2"],"name":"g1","rule":"apart"}]}}},"when":"commit"}
  - {"at":"8s","do":{"command":{"apply":{"specs":[{"kind":"Group","level":"rack","members":["s1","s2"],"name":"g1","rule":"apart","weight":1}]}}}}
until: "38607ms"
heal: true

