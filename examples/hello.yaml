# A login banner, and a service that records each boot. A new unit reboots the nodes, one at a time.
apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata:
  name: 50-hello
  labels:
    machineconfiguration.openshift.io/role: worker
spec:
  config:
    ignition:
      version: 3.5.0
    storage:
      files:
        - path: /etc/motd
          mode: 0644
          contents:
            inline: |
              This node is managed by refit. Change its MachineConfig, not its files.
    systemd:
      units:
        - name: hello.service
          enabled: true
          contents: |
            [Unit]
            Description=Record when this node booted

            [Service]
            Type=oneshot
            RemainAfterExit=yes
            ExecStart=/bin/sh -c 'date > /run/hello'

            [Install]
            WantedBy=multi-user.target
