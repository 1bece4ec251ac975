require 'digest'

# Digests of what an agent gets and PuppetDB does not store: Sensitive values, and modules' files.
module Unstored
  MODULE_FILE = %r{\Apuppet://[^/]*/modules/([^/].*)\z}.freeze
  Sensitive = Puppet::Pops::Types::PSensitiveType::Sensitive
  @digests = Hash.new { |known, path| known[path] = Digest::SHA256.file(path).hexdigest }

  class << self
    # Returns the keys to add to a resource's record.
    def of(resource)
      keys = { 'sensitive' => sensitive(resource), 'served' => served(resource), 'missing' => missing(resource) }
      keys.reject { |_, found| found.empty? }
    end

    private

    def sensitive(resource)
      resource.to_hash.each_with_object({}) do |(name, value), digests|
        is_sensitive = resource.sensitive_parameters.include?(name)
        plain = unwrapped(value) { is_sensitive = true }
        digests[name.to_s] = Digest::SHA256.hexdigest(plain.inspect) if is_sensitive
      end
    end

    # Yields for each Sensitive that it unwraps.
    def unwrapped(value, &found)
      case value
      when Sensitive then unwrapped(value.unwrap, &found).tap(&found)
      when Array then value.map { |item| unwrapped(item, &found) }
      when Hash then value.map { |pair| unwrapped(pair, &found) }
      when Puppet::Pops::Types::PuppetObject # such as a Deferred
        value.respond_to?(:_pcore_init_hash) ? unwrapped(value._pcore_init_hash, &found) : value.to_s
      else value.to_s
      end
    end

    def sources(resource)
      # A class or a define only hands its source on, and an export is fetched where it is collected.
      return [] if resource.virtual? || resource.type == 'Class' || resource.resource_type.is_a?(Puppet::Resource::Type)

      [resource[:source]].flatten
    end

    def find(url)
      Puppet::Parser::Files.find_file(url[MODULE_FILE, 1], Puppet.lookup(:current_environment))
    end

    # Returns the sources if the agent would find none of them.
    def missing(resource)
      urls = sources(resource)
      resource[:ensure].to_s != 'absent' && urls.all?(MODULE_FILE) && urls.none? { |url| find(url) } ? urls : []
    end

    # Returns the digest and path of each file that `source` leads to, by its name below that.
    def served(resource)
      paths = sources(resource).grep(MODULE_FILE) { |url| find(url) }.compact
      paths = paths.first(1) unless resource[:sourceselect].to_s == 'all'
      is_recursive = !['', 'false'].include?(resource[:recurse].to_s)
      paths.reverse.map { |path| files_at(path, is_recursive) }.reduce({}, :merge)
    end

    def files_at(top, is_recursive)
      paths = { '' => top }
      Dir.glob('**/*', File::FNM_DOTMATCH, base: top) { |name| paths[name] = File.join(top, name) } if is_recursive
      paths.select { |_, path| FileTest.file?(path) && FileTest.readable?(path) }
           .transform_values { |path| [@digests[path], path] }
    end
  end
end
