# ansible-playbook -i inventory.yaml playbook.yaml -e drover_package=/path/to/drover.deb
- name: Form a Drover cluster
  hosts: drover_control:drover_agents
  become: true
  gather_facts: false
  roles: [drover]
