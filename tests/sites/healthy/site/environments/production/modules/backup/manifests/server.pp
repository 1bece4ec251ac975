class backup::server {
  concat { '/etc/backup/jobs.ini': }

  Backup::Job <<| |>>
}
