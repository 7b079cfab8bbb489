about: "A probe that failed starts nothing that has no host."
seed: 2
hosts: {"h4":"control","h5":"control"}
store_limits: {"kib":48,"writes":5}
specs:
  - {"crash_command":["crash"],"fence_probe":"5s","hold_for":"15s","kind":"Cluster","lease":"6s","max_parallel":1,"placement":{"policy":"pack"},"reboot_command":["reboot"],"rejoin_grace":"10s","restart_grace":"12s","retry_after":"20s"}
  - {"capacity":{"slots":"1"},"fence":[{"watchdog":{"device":"/dev/sim","timeout":"2s"}}],"kind":"Host","labels":{"tier":"db"},"location":{"rack":"r1"},"name":"h5"}
  - {"kind":"Service","name":"s0","needs":{"slots":"1"},"priority":1,"replicas":3,"resources":[{"check":{"failures":2,"interval":"4s","timeout":"3s"},"name":"link","process":{"command":["serve","{host}","0"]},"standby":true,"timeout":{"migrate":"6s","provision":"6s","start":"6s","stop":"6s"}},{"check":{"failures":2,"interval":"4s","timeout":"3s"},"commands":{"provision":["make"]},"name":"data","ocf":{"agent":"sim:disk"},"shared":true,"timeout":{"migrate":"6s","provision":"6s","start":"6s","stop":"6s"}},{"check":{"failures":2,"interval":"4s","timeout":"3s"},"name":"server","process":{"command":["serve","{host}","0"]},"restarts":2,"timeout":{"migrate":"6s","provision":"6s","start":"6s","stop":"6s"}}],"rollout":{"deadline":"5s","healthy_for":"0s"},"start_batch":2}
  - {"after":["s0"],"evictable":true,"kind":"Service","name":"s1","needs":{"slots":"1"},"on_failure":"freeze","priority":1,"replicas":2,"resources":[{"check":{"failures":2,"interval":"4s","timeout":"3s"},"name":"data","ocf":{"agent":"sim:disk","params":{"demote":"keep"}},"role":"promotable","timeout":{"migrate":"6s","provision":"6s","start":"6s","stop":"6s"}}],"rollout":{"deadline":"5s","healthy_for":"0s"},"topology":"promotable"}
  - {"kind":"Group","level":"host","members":["s0","s1"],"name":"g1","rule":"together"}
script:
  - {"at":"36s","do":{"driver":{"action":"probe","conduct":"fail"}},"for":"4571ms","service":"s0"}
  - {"at":"36s","do":"restore","host":"h4"}
until: "42s"
heal: true

