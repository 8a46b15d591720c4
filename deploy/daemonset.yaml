# One agent on each Linux node. Build the image from deploy/Containerfile, push it to
# your registry, and put its name below. The agent never calls the Kubernetes API.
apiVersion: v1
kind: Namespace
metadata:
  name: narrows
  labels:
    # For host paths, the host's network and BPF.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: narrows-agent
  namespace: narrows
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: narrows-agent
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        app.kubernetes.io/name: narrows-agent
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
    spec:
      automountServiceAccountToken: false
      # For the node's interface counters. RPCs are seen without it.
      hostNetwork: true
      # To find a process's cgroup without searching the tree.
      hostPID: true
      nodeSelector:
        kubernetes.io/os: linux
        kubernetes.io/arch: amd64
      tolerations:
        - operator: Exists
      containers:
        - name: agent
          image: narrows-agent:0.1.0
          args:
            - run
            - --out=/var/lib/narrows
            - --host=$(NODE_NAME)
            - --digest
            # On an IPv6 node: --listen=[$(NODE_ADDRESS)]:9464
            - --listen=$(NODE_ADDRESS):9464
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            - name: NODE_ADDRESS
              valueFrom:
                fieldRef:
                  fieldPath: status.hostIP
          ports:
            - name: metrics
              containerPort: 9464
          # Not a liveness probe: a restart does not mend a full disk, and loses the backlog.
          readinessProbe:
            httpGet:
              path: /healthz
              port: metrics
          resources:
            requests:
              cpu: 20m
              memory: 64Mi
            limits:
              memory: 1Gi
          securityContext:
            # Added capabilities reach only root. The agent gives them up once the probe is attached, and a child keeps NET_ADMIN.
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add: [BPF, PERFMON, NET_ADMIN]
            seccompProfile:
              type: RuntimeDefault
          volumeMounts:
            - name: records
              mountPath: /var/lib/narrows
            - name: cgroups
              mountPath: /sys/fs/cgroup
              readOnly: true
            # Only the links' names are read. Their targets are not mounted.
            - name: container-names
              mountPath: /var/log/containers
              readOnly: true
      volumes:
        - name: records
          hostPath:
            path: /var/lib/narrows
            type: DirectoryOrCreate
        - name: cgroups
          hostPath:
            path: /sys/fs/cgroup
            type: Directory
        - name: container-names
          hostPath:
            path: /var/log/containers
            type: Directory
