apiVersion: 1
providers:
  - name: Foray
    type: file
    options:
      path: ${FORAY_GRAFANA_FILES}/boards
  - name: Ray
    folder: Ray
    type: file
    options:
      path: ${RAY_METRICS_GRAFANA_DASHBOARD_OUTPUT_DIR}
