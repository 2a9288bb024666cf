"""The driver: from planned experiments, through the cluster, into a folder."""
