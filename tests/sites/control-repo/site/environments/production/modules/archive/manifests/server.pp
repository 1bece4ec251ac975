class archive::server {
  Archive::Account <<| |>>
  Archive::Fileset <<| |>>
  Archive::Run <<| |>>
}
