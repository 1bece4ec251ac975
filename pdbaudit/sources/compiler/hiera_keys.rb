# Reads files of Hiera data as Puppet would, without loading Puppet or running any of the site's code.
#
# Each line of input is a format and a file's content in Base64. The line of output has a digest
# for each key, or null if the file is anything but a plain hash that Puppet is sure to accept.
require 'digest'
require 'json'
require 'timeout'
require 'yaml'

def digests(format, text)
  data = format == 'json' ? JSON.parse(text) : YAML.safe_load(text, permitted_classes: [Symbol], aliases: true)
  JSON.generate(data, allow_nan: true) # It refuses a value that contains itself.
  data.transform_values { |value| Digest::SHA256.hexdigest(value.inspect)[0, 32] } if data.keys.all?(String)
end

$stdout.sync = true
$stdin.each_line do |line|
  format, content = line.split
  text = content.to_s.unpack1('m').force_encoding('UTF-8')
  puts "keys #{JSON.generate(Timeout.timeout(20) { digests(format, text) })}"
rescue StandardError, SystemStackError
  puts 'keys null'
end
