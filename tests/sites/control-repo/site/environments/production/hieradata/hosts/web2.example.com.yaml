balance::member::weight: 5
