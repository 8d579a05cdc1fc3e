# SPDX-License-Identifier: Apache-2.0
# The service on every node, on ordinary sockets. Set `image` to where you pushed the image of
# packaging/Containerfile. A job mounts the hostPath /run/sml, and is in the group 773.
apiVersion: v1
kind: ConfigMap
metadata:
  name: smld
data:
  smld.conf: |
    version = 1;
    port: { device = "udp"; };
    lcores: { shared = true; };
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: smld
spec:
  selector:
    matchLabels: { app.kubernetes.io/name: smld }
  # A restart ends the node's jobs, so you choose when: `smlctl drain --wait`, then delete the pod.
  updateStrategy: { type: OnDelete }
  template:
    metadata:
      labels: { app.kubernetes.io/name: smld }
    spec:
      hostNetwork: true
      hostPID: true # so that errors and smlctl name a rank's process
      automountServiceAccountToken: false
      tolerations:
        - { key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }
      initContainers:
        - name: socket-folder
          image: sml
          command: [chown, "773:773", /run/sml]
          securityContext:
            runAsUser: 0
            runAsGroup: 0
            capabilities: { drop: [ALL], add: [CHOWN] }
          volumeMounts:
            - { name: sockets, mountPath: /run/sml }
      containers:
        - name: smld
          image: sml
          command: [smld]
          securityContext:
            runAsUser: 773
            runAsGroup: 773
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          # No CPU limit: a throttled daemon stalls every rank of every job.
          resources:
            requests: { cpu: 1, memory: 256Mi }
          readinessProbe:
            exec: { command: [smlctl, status] }
          volumeMounts:
            - { name: sockets, mountPath: /run/sml }
            - { name: config, mountPath: /etc/sml, readOnly: true }
      volumes:
        - name: sockets
          hostPath: { path: /run/sml, type: DirectoryOrCreate }
        - name: config
          configMap: { name: smld }
