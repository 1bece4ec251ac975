define archive::fileset {}
