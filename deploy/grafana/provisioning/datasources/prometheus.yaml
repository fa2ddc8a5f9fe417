apiVersion: 1
datasources:
  - name: Prometheus # Ray's dashboards require this name.
    uid: prometheus
    type: prometheus
    access: proxy
    url: ${RAY_PROMETHEUS_HOST}
    isDefault: true
    jsonData: {timeInterval: 5s}
