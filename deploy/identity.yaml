# For a backend that drops resource attributes, and so would merge all cgroups into one series:
#   --config otlp.yaml --config identity.yaml
processors:
  transform/identity:
    metric_statements:
      - merge_maps(datapoint.attributes, resource.attributes, "insert")

service:
  pipelines:
    metrics:
      processors: [memory_limiter, transform/cluster, transform/identity]
