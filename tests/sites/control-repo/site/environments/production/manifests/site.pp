$role = $trusted['extensions']['pp_role']
include "profile::${role}"
