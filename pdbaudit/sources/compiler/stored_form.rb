require_relative 'unstored'

# A compiled catalog as PuppetDB would store it. It fails where storing it would.
module StoredForm
  RELATIONSHIPS = %w[before notify require subscribe].freeze
  UNORDERED = (RELATIONSHIPS + %w[alias audit check tag]).freeze
  REFERENCE = /\A([^\[\]]+)\[(.+)\]\z/m.freeze

  class << self
    def of(catalog)
      data = Puppet.override(stringify_rich: true) { catalog.to_data_hash }
      pairs = data['resources'].map do |record|
        resource = catalog.resource(record['type'], record['title']) || catalog.resource(record['type'], :main)
        [stored(record, resource), resource]
      end
      require_relationships(pairs)
      edges = data['edges'].map do |edge|
        { source: reference(edge['source']), target: reference(edge['target']), relationship: 'contains' }
      end
      readable({ resources: pairs.map(&:first), edges: edges })
    end

    private

    def stored(record, resource)
      values = (record['parameters'] || {}).dup
      aliases = aliases_of(resource)
      values['alias'] = aliases unless aliases.empty?
      UNORDERED.each { |name| values[name] = values[name].sort_by(&:to_s) if values[name].is_a?(Array) }
      Array(record['sensitive_parameters']).each { |name| values.delete(name) }
      record.slice('type', 'file', 'line', 'exported')
            .merge('title' => record['title'].to_s, 'tags' => record['tags'].to_a, 'parameters' => values)
            .merge(Unstored.of(resource))
    end

    # A namevar that differs from the title is one more alias, unless the type lets names repeat.
    def aliases_of(resource)
      return [] if resource.key_attributes.size > 1

      given = [resource[:alias]].flatten.compact
      type = resource.resource_type
      return given if type.respond_to?(:isomorphic?) && !type.isomorphic?

      name = resource.to_hash[resource.send(:namevar)]
      [nil, resource.title, *given].include?(name) ? given : [*given, name]
    end

    # The compiler accepts a relationship to an export that its node does not collect.
    def require_relationships(pairs)
      known = {}
      pairs.each { |record, resource| Array(record['parameters']['alias']).each { |name| known[[record['type'], name]] = resource } }
      pairs.each { |record, resource| known[record.values_at('type', 'title')] = resource }
      pairs.each do |record, resource|
        next if resource.virtual?

        record['parameters'].slice(*RELATIONSHIPS).each do |name, targets|
          [targets].flatten.compact.each do |target|
            why = objection(known, target)
            raise Puppet::Error, "Invalid relationship: #{resource.ref} { #{name} => #{target} }, because #{target} #{why}" if why
          end
        end
      end
    end

    def objection(known, target)
      type, title = reference(target).values
      other = known[[type, type == 'File' ? title.sub(%r{/+\z}, '') : title]]
      return 'is not in the catalog' unless other

      'is exported but not collected' if other.virtual?
    end

    def reference(text)
      _, type, title = *REFERENCE.match(text.to_s)
      { type: type, title: title }
    end

    # Bytes that are not UTF-8 are replaced on the way to PuppetDB.
    def readable(value)
      case value
      when String then value.ascii_only? ? value : value.dup.force_encoding('UTF-8').scrub
      when Array then value.map { |item| readable(item) }
      when Hash then value.to_h { |key, item| [readable(key), readable(item)] }
      else value
      end
    end
  end
end
