# gcloud iam roles create gpudBuckets --project PROJECT --file docs/permissions/gcp-buckets-role.yaml
title: gpud buckets
description: Syncs to and from buckets, and makes them.
stage: GA
includedPermissions:
  # Reading
  - storage.objects.get
  - storage.objects.list
  # Writing. Replacing an object takes the right to delete it.
  - storage.multipartUploads.abort
  - storage.multipartUploads.create
  - storage.multipartUploads.listParts
  - storage.objects.create
  - storage.objects.delete
  # Optional: a bucket's region, for the cost of a transfer
  - storage.buckets.get
  # Only for `gpud bucket create` and `gpud bucket ls`
  - storage.buckets.create
  - storage.buckets.list
  # Only for --requester-pays, on the project that pays
  - serviceusage.services.use
