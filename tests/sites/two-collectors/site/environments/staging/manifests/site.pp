include source
